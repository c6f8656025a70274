"""The simulators behind the suite protocol, each with its scripted expert."""
