"""The data that the phone's apps hold, and how it is generated."""
