"""The one read interface: every face asks here."""
