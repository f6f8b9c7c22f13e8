"""What the environments of real phones share."""
