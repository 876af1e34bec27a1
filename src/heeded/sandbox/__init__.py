"""Run a real agent in isolation from the machine, against a model that heeded controls.

Read `backend.py` first: it defines a launch and the protocol that every backend implements.

- Launching: `backends.py` lists the backends, `bubblewrap.py` and `plain.py` implement them, and `supervisor.py` runs
  one launch. `agent_run.py` starts an agent's CLI, and `executables.py` finds and pins it.
- The user's own tools in a trial: `user_tools.py` searches `PATH`, and `installations.py` finds what each tool needs.
- The only network route out of a sandbox: `gateway/`.
- The scripted model: `script.py` defines its file, `scripted_model.py` replies from it, and `api_formats/` implements
  the vendors' APIs.
"""
