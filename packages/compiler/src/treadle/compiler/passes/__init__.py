"""IR-to-IR passes, one a module. A backend imports those that its capabilities call for."""
