"""The MCP servers in the settings: their tools, a person's session with one, and `/mcp/{tool_server}`.

The SDK takes a second to import, so nothing here does that until a deployment has a tool server.
"""
