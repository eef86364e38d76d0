from tocsin import Cron

nightly = Cron("30 2 * * *", tz="Europe/Paris")
print(nightly.describe())  # at 02:30 every day (Europe/Paris)
print(nightly.next_after("2027-01-05T12:00"))  # 2027-01-06 01:30:00+00:00

from tocsin import Cron

assert Cron.at(hour=[9, 17], day_of_week="mon-fri") == Cron("0 9,17 * * MON-FRI")

from tocsin import Timetable, business_days

closing = Timetable(business_days("FR", nth=-1), ["09:00", "17:30"], tz="Europe/Paris")
print(closing.next_after("2027-01-01"))  # 2027-01-29 08:00:00+00:00

workday = business_days("US")
not_fridays = Timetable(lambda day: workday(day) and day.weekday() != 4, ["08:00"])
