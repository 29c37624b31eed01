"""The processes that run models, behind one small interface."""
