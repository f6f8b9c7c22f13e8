"""The executable checks of the environment contract."""
