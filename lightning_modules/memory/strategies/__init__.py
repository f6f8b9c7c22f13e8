"""What a rank holds under each strategy."""
