"""What a server records of the lists that it gives out."""
