"""The chat APIs that the server speaks: reading their requests, and writing their responses."""
