"""Text processing that gives the same results as the original WebShop's."""
