"""Tables and figures. Nothing here runs or stores anything."""
