"""Works out what a command line reads, runs and writes. It is pure: it touches neither the disk nor the environment.

Start with `analysis.find_file_uses`. `parser` builds the `syntax` tree, `planner` turns that into a plan of `steps`,
and `exit_status` infers each step's status from the command's exit status and its `output`. `label` names a hook
from its steps. The constants here limit the work that one command line may cause.
"""

MAX_COMMAND_CHARS = 1_000_000
MAX_NESTING = 100
MAX_STEPS = 20_000
MAX_EXPANDED_CHARS = 4_000_000
WORD_COST_CHARS = 64
"""What each word counts toward `MAX_EXPANDED_CHARS`, besides its length."""
MAX_SCANNED_BYTES = 32_000_000
"""The grammar rescans some text many times, such as one long line of a here-document."""
MAX_PIPE_SIGNS = 2000
"""The memory that the grammar needs to recover from an error in a pipeline grows with the square of the pipeline's
length.
"""
MAX_BRACE_WORDS = 256
MAX_PATH_CHARS = 4096
MAX_FOLDER_CHARS = 1024


class CommandTooComplexError(Exception):
    """The command line exceeds a limit, so nothing is concluded about it."""
