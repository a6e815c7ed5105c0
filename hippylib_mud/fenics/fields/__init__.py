"""Pictures and ParaView files of fields."""
