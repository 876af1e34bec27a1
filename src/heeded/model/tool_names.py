"""One name for each kind of built-in tool, so that a rule means the same for every agent. It is Claude Code's name."""

_OTHER_NAMES = {
    "Bash": "PowerShell bash powershell shell shell_command exec_command local_shell container.exec run_shell_command"
    " execute_bash bash_command",
    "Read": "read read_file read_many_files view view_image",
    "Edit": "MultiEdit edit multiedit apply_patch patch replace str_replace",
    "Write": "write write_file create",
    "Grep": "grep rg grep_files grep_search search_file_content",
    "Glob": "glob",
    "WebFetch": "webfetch web_fetch",
    "WebSearch": "websearch web_search google_web_search",
    "Task": "Agent task spawn_agent invoke_agent delegate_to_agent",
    "TodoWrite": "TaskCreate TaskUpdate todowrite update_plan update_todo write_todos",
    "Skill": "skill activate_skill",
    "AskUserQuestion": "ask_user question request_user_input",
    "ExitPlanMode": "exit_plan_mode plan_exit",
}
COMMON_TOOLS = tuple(_OTHER_NAMES)
_COMMON_NAMES = {other: name for name, others in _OTHER_NAMES.items() for other in others.split()}


def normalize_tool_name(name: str) -> str:
    """Return the common name of a built-in tool. Any other name is unchanged."""
    return _COMMON_NAMES.get(name, name)
