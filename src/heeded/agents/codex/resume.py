"""Make Codex build the request of a recorded moment again."""

from heeded.agents.codex.resume_replies import append_reply, begin
from heeded.agents.codex.resume_rollouts import cut, list_answers
from heeded.agents.resume import AgentResumer, PreparedResume, ResumeError, ResumeSpec


def prepare(spec: ResumeSpec) -> PreparedResume:
    raise ResumeError("Codex cannot be resumed yet")


RESUMER = AgentResumer(list_answers=list_answers, cut=cut, append_reply=append_reply, prepare=prepare, begin=begin)
