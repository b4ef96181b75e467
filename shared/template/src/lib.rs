//! Key templates: fields, time escapes, zones and the window that a folder covers.
