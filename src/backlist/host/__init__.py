"""This machine: its cores, its allocator and its temporary folder."""
