"""Finding mistakes in how a policy is connected, by comparing its actions with an expert's."""
