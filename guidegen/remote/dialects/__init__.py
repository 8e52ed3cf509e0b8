"""A dialect for each kind of server: what that server is sent, and how its replies are read."""
