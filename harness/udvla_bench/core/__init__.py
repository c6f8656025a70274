"""The two protocols, conventions, wrappers, options, errors, plugin lookup and child processes."""
