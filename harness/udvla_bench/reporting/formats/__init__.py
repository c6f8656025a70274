"""Each way of writing a `Table`. In all of them, text stays text."""
