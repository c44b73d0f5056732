"""An agent loop that runs likely tool calls while the model is still thinking."""
