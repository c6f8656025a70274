"""SimplerEnv's four WidowX tasks, on the original simulator and on its ManiSkill3 port."""
