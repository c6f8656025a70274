"""Studies: checkpoints x suites x seeds from one file, with the training and tables that go with them."""
