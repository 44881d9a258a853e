"""The data model: columns, types, keys, positions, reasons, accounts and statistics."""
