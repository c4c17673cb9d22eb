"""Process-level services: CPU and cache resources, progress output and user plugins."""
