"""The web console. It is a client of the API: pages read it in this process, and the browser sends changes to it."""
