"""The field network on meshes."""
