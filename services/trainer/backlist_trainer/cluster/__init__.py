"""Everything that touches Ray, which may be imported only inside `ray_session` or `without_usage_reports`."""
