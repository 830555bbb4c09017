"""What watches or drives launches: the sanitizer, the analyser, profiles and tuning."""
