"""Times every command and API call, at a usual size and at ten times that."""
