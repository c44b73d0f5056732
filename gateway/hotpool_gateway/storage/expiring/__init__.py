"""People's short-lived values, which all gateway processes can see: cached tool outputs, and stored responses."""
