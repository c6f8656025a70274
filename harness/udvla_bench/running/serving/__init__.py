"""A policy behind a WebSocket, and the messages that clients exchange with it."""
