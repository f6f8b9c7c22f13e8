"""An episode's own state, such as a database: its life, its thread, and copies of it."""
