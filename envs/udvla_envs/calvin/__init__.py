"""CALVIN's long-horizon benchmark, on the user's unmodified copy of calvin_env."""
