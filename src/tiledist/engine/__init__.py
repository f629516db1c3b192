"""Planning and executing matrices and searches on one device."""
