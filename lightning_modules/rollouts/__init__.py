"""From tasks to selected groups: roll out, reward, replay and filter."""
