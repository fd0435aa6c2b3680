"""`cogo adapt`: fits a head to the user's own classes, and saves the result as a surrogate."""
