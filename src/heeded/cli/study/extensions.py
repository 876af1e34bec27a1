"""The extensions that the `heeded study` commands hand to a check or a run."""

from heeded.advisor.extension import AdvisorExtension
from heeded.decisions.extension import DecisionExtension
from heeded.graders.extension import GraderExtension
from heeded.study.workspace.runtime import StudyExtensions

EXTENSIONS: StudyExtensions = {"decisions": DecisionExtension, "advisor": AdvisorExtension, "graders": GraderExtension}
