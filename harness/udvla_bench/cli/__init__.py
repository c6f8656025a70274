"""The commands. Each module imports only typer up front, so that help is instant."""
