"""The process that holds a host's jobs. It outlives the agent, and never touches a job's files."""

SOCKET_NAME = "keeper.socket"
