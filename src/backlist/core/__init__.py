"""Arrays and formulas that training and serving share."""
