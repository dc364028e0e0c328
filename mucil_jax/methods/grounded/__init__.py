"""`grounded_cbm`: concepts that are looked for in the photo, with SigLIP as the teacher."""
