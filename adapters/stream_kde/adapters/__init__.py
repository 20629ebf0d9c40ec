"""Everything that touches the world: brokers, files, disks, terminals and pages."""
