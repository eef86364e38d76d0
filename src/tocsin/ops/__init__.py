"""One function for each use case, shared by the public calls and the engine.

Locks are taken in this order, and a transaction that loses a deadlock all the same is run again:

1. the named lock for instances joining and leaving, or that of a principal's quota
2. instances
3. tasks, which guard their limits
4. jobs, by name. Whoever changes the state of a job's run must hold the job's lock. Only a worker is exempt, when it
   marks a released run as running or as throttled
5. runs, by id
6. the source of a group, which guards its gathering run
7. the named locks that fold alerts
"""
