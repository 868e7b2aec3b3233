"""Regional counts from many reports.

=============  ==========================================================================================
reading        a release read by its receipt, in passes over a table, file or folder
histogram      reports summed in bounded memory, knowing which rows share a draw of noise
tiles          small planes over the dense places, with the noise as a blur
deconvolution  undoing the noise on a tile, alone or guided by a public layer
intervals      how far a region's estimate may be off
density        the estimate by region and by cell, for plain reports and for those in crowd cells
crossing       splitting a region's estimate by group or by destination
tally          `count`, and what each of its passes adds up
planning       `plan`: all of it tried out at several radii
table          the results, shown, saved and plotted. Only this is loaded here, since it needs no SciPy
=============  ==========================================================================================
"""

from geodp.counts.table import Counts, Flows, GroupCounts, GroupFlows

__all__ = ["Counts", "Flows", "GroupCounts", "GroupFlows"]
