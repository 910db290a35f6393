"""The verdict, the tables and the HTML report of a finished sweep. Plotting libraries load on use."""
