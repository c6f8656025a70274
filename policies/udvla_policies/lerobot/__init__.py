"""LeRobot's policies and data sets, through LeRobot itself, which is imported only when they are used."""
