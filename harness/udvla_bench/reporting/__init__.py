"""Tables, their formats, plots, the site and quoted figures."""
