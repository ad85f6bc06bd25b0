"""Tools from MCP servers. The SDK is slow to import, so it is loaded only once a server has been started."""
