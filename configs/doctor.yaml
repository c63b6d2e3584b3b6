# The doctor has no settings.
{}
