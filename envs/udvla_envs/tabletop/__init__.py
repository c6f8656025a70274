"""The built-in suite: chains of tabletop tasks on MuJoCo physics, drawn without GL."""
